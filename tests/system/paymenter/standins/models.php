<?php

// Stand-ins for Paymenter's models, with the relations and events that the extension uses.

declare(strict_types=1);

namespace App\Models;

abstract class Model extends \Illuminate\Database\Eloquent\Model
{
    public const STATUS_PENDING = 'pending';
    public const STATUS_CANCELLED = 'cancelled';

    public $timestamps = false;
    protected $guarded = [];

    /** Saving a CartItem raises App\Events\CartItem\Creating with a `cartItem`, and so on. */
    protected static function booted(): void
    {
        $name = class_basename(static::class);
        foreach (['Creating', 'Created', 'Updating', 'Updated', 'Deleted'] as $moment) {
            if (class_exists($event = "App\\Events\\{$name}\\{$moment}")) {
                static::$moment(fn (self $model) => app('events')->until(new $event(lcfirst($name), $model)));
            }
        }
    }
}

final class Setting extends Model
{
    protected $casts = ['value' => 'json'];
}

final class Extension extends Model
{
    public function settings()
    {
        return $this->morphMany(Setting::class, 'settingable');
    }
}

final class Server extends Model
{
    protected $table = 'extensions';
}

final class Product extends Model
{
    public function settings()
    {
        return $this->morphMany(Setting::class, 'settingable');
    }

    public function configOptions()
    {
        return $this->hasMany(ConfigOption::class);
    }

    public function plans()
    {
        return $this->hasMany(Plan::class);
    }
}

final class Plan extends Model
{
    public function prices()
    {
        return $this->hasMany(Price::class);
    }
}

final class Price extends Model
{
}

final class ConfigOption extends Model
{
    public function parent()
    {
        return $this->belongsTo(self::class);
    }

    public function children()
    {
        return $this->hasMany(self::class, 'parent_id');
    }
}

final class CartItem extends Model
{
    protected $casts = ['config_options' => 'array', 'checkout_config' => 'array'];

    public function product()
    {
        return $this->belongsTo(Product::class);
    }
}

final class Service extends Model
{
    public const STATUS_ACTIVE = 'active';

    public function product()
    {
        return $this->belongsTo(Product::class);
    }

    public function properties()
    {
        return $this->hasMany(Property::class);
    }

    public function configs()
    {
        return $this->morphMany(ServiceConfig::class, 'of');
    }

    public function invoices()
    {
        return $this->morphToMany(Invoice::class, 'reference', 'invoice_items');
    }
}

final class Property extends Model
{
}

final class ServiceConfig extends Model
{
    public function configOption()
    {
        return $this->belongsTo(ConfigOption::class);
    }

    public function configValue()
    {
        return $this->belongsTo(ConfigOption::class);
    }
}

final class ServiceUpgrade extends Model
{
    public const STATUS_COMPLETED = 'completed';

    public function service()
    {
        return $this->belongsTo(Service::class);
    }

    public function product()
    {
        return $this->belongsTo(Product::class);
    }

    public function invoice()
    {
        return $this->belongsTo(Invoice::class);
    }

    public function configs()
    {
        return $this->morphMany(ServiceConfig::class, 'of');
    }
}

final class Invoice extends Model
{
    public function items()
    {
        return $this->hasMany(InvoiceItem::class);
    }
}

final class InvoiceItem extends Model
{
    public function reference()
    {
        return $this->morphTo();
    }
}

final class FailedJob extends Model
{
}
